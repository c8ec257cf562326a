"""What training shows of its stages, on a clock that the tests move."""

import io

from rich.console import Console

from dropneck.cli.stages import StageDisplay


def shown(reports, is_terminal=False):
    """What is printed for reports of (second, stage, share)."""
    now = 0
    console = Console(
        file=io.StringIO(),
        force_terminal=is_terminal,
        color_system=None,
        width=80,
        get_time=lambda: now,
        _environ={},
    )
    with StageDisplay(console) as display:
        for second, stage, done in reports:
            now = second
            display.show(stage, done)
    return console.file.getvalue()


def steadily(stage, start, seconds):
    return [(start + second, stage, second / seconds) for second in range(seconds + 1)]


def test_a_log_gets_a_line_for_each_stage_and_the_time_left_of_a_long_one():
    reports = [(0, "Reading", 0), *steadily("Embedding", 2, 8), *steadily("Tuning", 10, 32)]
    assert shown(reports).splitlines() == [
        "Reading…",
        "Embedding…",
        "Tuning…",
        "Tuning: 47%, 0:00:17 left",
        "Tuning: 94%, 0:00:02 left",
    ]


def test_a_terminal_gets_the_whole_time_so_far_and_the_stages_time_left():
    output = shown([*steadily("Embedding", 0, 64), *steadily("Tuning [x]", 64, 128)[:33]], is_terminal=True)
    last = [line for line in output.split("\r") if "Tuning" in line][-1]
    assert "0:01:36 Tuning [x]" in last
    assert "25%, 0:01:36 left" in last


def test_a_stage_that_starts_again_gets_a_new_estimate():
    reports = [*steadily("Tuning", 0, 4), *steadily("Tuning", 4, 64)[:12]]
    assert shown(reports).splitlines() == ["Tuning…", "Tuning: 17%, 0:00:53 left"]


def test_a_stage_that_reports_no_share_gets_no_estimate():
    reports = [(0, "Exporting", 0), (60, "Exporting", 0)]
    assert shown(reports) == "Exporting…\n"
    assert "%" not in shown(reports, is_terminal=True)
