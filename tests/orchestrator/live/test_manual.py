import re

from support.tools import ROOT


def test_the_page_on_live_studies_runs_as_written(tmp_path, monkeypatch):
    page = (ROOT / "docs/how-to/live.md").read_text()
    [campaign] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (tmp_path / "sleep.toml").write_text(campaign)
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    finally:
        names["session"].close()
    assert names["ds"].status.sel(repeat=1).values.tolist() == [["ok", "ok", "cancelled"]] * 2
