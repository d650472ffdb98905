import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from geobatch.encoders.base import registry

DOCS = Path(__file__).parents[2] / "docs"


def test_the_parameter_tables_are_current():
    page = runpy.run_path(str(DOCS / "scripts" / "encoders.py"))["page"]()
    assert (DOCS / "encoders.md").read_text("utf-8") == page, "Run docs/scripts/encoders.py."


@pytest.mark.parametrize(
    "page", ["encoders", "discrete-encoders", "context-features", "scikit-learn"]
)
def test_the_examples_give_what_their_comments_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(registry, "hemisphere", None)  # so that the example's encoder is removed
    text = (DOCS / f"{page}.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))
    code, claims = re.subn(r"(?m)^(\S.*?)  +# (.*?)(: [a-z ]+)?$", r"same((\1), (\2))", code)
    assert claims
    exec(code, {"same": np.testing.assert_equal, "nan": np.nan, "__name__": __name__})
