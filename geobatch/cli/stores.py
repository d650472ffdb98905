"""Commands that look at a finished store."""

import sys
from dataclasses import asdict

from geobatch.cli.options import AsJson, Cluster, Flag, StorePath, show
from geobatch.io import locate
from geobatch.store.reading import Store


def info(store: StorePath, /, *, as_json: AsJson = False) -> None:
    """Describe a store: its variables, its size, and what its input held."""
    opened = Store.open(locate(store))
    report = opened.report()
    encoders = [
        f"{name}: {_spell_encoder(**recipe)}"
        for name, recipe in opened.manifest["features"].items()
    ]
    text = "\n".join([str(report), "", *encoders])
    show(text, report.to_dict() | {"recipe": opened.recipe}, as_json=as_json)


def _spell_encoder(encoder: str, revision: int, **parameters: object) -> str:
    plain = (
        f"{key}={value!r}"
        for key, value in parameters.items()
        if value is not None and len(repr(value)) < 60
    )
    return f"{encoder}({', '.join(plain)}), revision {revision}"


def verify(
    store: StorePath,
    /,
    *,
    repair: Flag = False,
    sample: int = 8,
    cluster: Cluster = Cluster(),  # noqa: B008
    as_json: AsJson = False,
) -> None:
    """Check every shard against its receipt, and recompute a sample. Damage gives status 1.

    Parameters
    ----------
    repair
        Write the damaged shards again.
    sample
        How many blocks to recompute.
    """
    from geobatch.jobs.verify import verify

    with cluster.connected() as client:
        verdict = verify(
            store,
            repair=repair,
            sample=sample,
            client=client,
            workers=cluster.workers,
            progress=True,
        )
    show(verdict, asdict(verdict) | {"whole": bool(verdict)}, as_json=as_json)
    sys.exit(0 if verdict else 1)
