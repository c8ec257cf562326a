"""The report's charts."""

import pytest
from matplotlib.figure import Figure

from dropneck_training.report import charts
from dropneck_training.report.charts import Line


@pytest.fixture
def saved_axes(monkeypatch):
    """The axes of every picture, as they were when it was saved."""
    found, savefig = [], Figure.savefig

    def save(figure, *arguments, **named):
        savefig(figure, *arguments, **named)
        found.extend(figure.axes)

    monkeypatch.setattr(Figure, "savefig", save)
    return found


@pytest.mark.parametrize(("other_size", "count"), [(4, 0), (8, 1)])
def test_a_chart_of_scores_needs_two_sizes(other_size, count):
    series = [Line("this model", [4], [0.9]), Line("a peer", [other_size], [0.8])]
    assert len(charts.lines(series, "bytes", "accuracy", (4, "4 bytes"))) == count


def test_the_axis_of_scores_ends_at_1_although_the_band_goes_higher(saved_axes):
    charts.lines([Line("this model", [1, 2], [0.9, 1.0], [0.05, 0.05])], "bytes", "accuracy", (2, "2 bytes"))
    wide, for_phones = saved_axes
    assert wide.get_ylim()[1] == for_phones.get_ylim()[1] == 1


@pytest.mark.parametrize("reference", [None, Line("calibrated", [0, 1], [0, 1])])
def test_both_axes_of_shares_end_at_1(saved_axes, reference):
    charts.shares([Line("test rows", [0.1, 1.0], [0.05, 1.0], [0.05, 0.05])], "x", "y", reference)
    assert {(*axes.get_xlim(), *axes.get_ylim()) for axes in saved_axes} == {(0, 1, 0, 1)}


def test_the_axes_of_low_scores_and_shares_end_before_1(saved_axes):
    series = [Line("this model", [0.1, 0.2], [0.3, 0.4])]
    charts.lines(series, "cost", "accuracy", (0.2, "a cost of 0.2"), is_half=True)
    charts.shares(series, "x", "y", Line("calibrated", [0, 0.4], [0, 0.4]))
    scores, shares = saved_axes
    assert all(0.4 <= end < 0.5 for end in (scores.get_ylim()[1], shares.get_xlim()[1], shares.get_ylim()[1]))
