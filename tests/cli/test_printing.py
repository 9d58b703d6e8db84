import sys

from streamrcf.cli.printing import print_page
from tests.support.page_records import build_page


def test_firing_page_on_a_terminal_lists_its_suspects_as_text(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_page(build_page("db\x1b[2J", suspects=["a\nb", "c", "d", "e"]))
    headline, *suspects = capsys.readouterr().out.splitlines()
    assert "PAGE" in headline
    assert r"db\x1b[2J: errors 25%" in headline
    assert [line.split()[:2] for line in suspects] == [["1.", r"a\nb"], ["2.", "c"], ["3.", "d"]]
