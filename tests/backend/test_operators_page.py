import runpy
from pathlib import Path


def test_the_page_lists_the_op_table_as_it_is():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts" / "operators_page.py")
    page = script["PAGE"].read_text()
    assert "| LSTM | 7 |" in page
    assert script["generate"](page) == page, "Run: python -m scripts.operators_page"
