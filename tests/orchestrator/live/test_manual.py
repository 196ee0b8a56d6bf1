from support.tools import code_blocks


def test_the_page_on_live_studies_runs_as_written(tmp_path, monkeypatch):
    [campaign] = code_blocks("how-to/live.md", "toml")
    (tmp_path / "sleep.toml").write_text(campaign)
    monkeypatch.chdir(tmp_path)
    names = {}
    try:
        exec("\n".join(code_blocks("how-to/live.md", "python")), names)
    finally:
        names["session"].close()
    assert names["ds"].status.sel(repeat=1).values.tolist() == [["ok", "ok", "cancelled"]] * 2
