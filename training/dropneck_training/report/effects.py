"""The report's section on how each kept column moves the prediction."""

from collections.abc import Sequence

import numpy as np

from dropneck.model.heads import Head
from dropneck_training.baselines.effects import Effect
from dropneck_training.report import charts
from dropneck_training.report.charts import Line
from dropneck_training.report.page import Section


def effects_section(effects: Sequence[Effect], head: Head) -> list[Section]:
    """The one section, or none if there are no effects to show."""
    if not effects:
        return []
    every = np.concatenate([means for each in effects for means in each.means.values()])
    margin = float(np.ptp(every)) / 20 or 1
    low, high = float(every.min()) - margin, float(every.max()) + margin
    if head.classes:
        low, high = 0, min(1, high)
    what = "each class's probability" if head.classes else f"the predicted {head.name!r}"
    if head.width == 2:
        what = f"the probability of {next(iter(effects[0].means))!r}"
    text = (
        f"Each chart shows the mean of {what} when test rows are all given one value of a column, and keep "
        "their other values (partial dependence). The charts share one scale, and the columns that move "
        "it most come first. The charts describe the model, and do not show cause and effect."
    )
    pictures = []
    for column, values, means in effects:
        x, labels = values, []
        if column.kind == "date":
            x = values.astype("datetime64[s]")
        elif column.kind == "time":
            x = values / 3600
        elif column.kind in ("category", "boolean"):
            labels = [str(column.written(each)) for each in values]
        series = [Line(name, x.tolist(), own.tolist()) for name, own in means.items()]
        pictures.append(charts.effect(series, column.name, labels, (low, high)))
    return [Section("How each column moves the prediction", text, pictures)]
