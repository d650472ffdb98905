from hypothesis import settings

# Seeded, so a failure repeats; no deadline, because the first call compiles a kernel.
settings.register_profile("geobatch", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("geobatch")
