"""The charts of a policy's behaviour, each with its finding."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from border_jax.analysis.figures import COLORS
from border_jax.judging.names import Names, Output, plain
from border_jax.judging.report import charts
from border_jax.judging.report.behaviour import Behaviour, Levels
from border_jax.judging.report.charts import Chart, Colours

_MOST_OUTPUTS, _FEATURES_DRAWN, _MOST_BARS = 6, 3, 10


class Charts(NamedTuple):
    """What the page shows of a policy's behaviour. The notes say what it does not draw."""

    use: list[Chart]
    importance: list[Chart]
    together: list[Chart]
    along: list[Chart]
    notes: list[str]


def charts_of(behaviour: Behaviour) -> Charts:
    """Draw each dimension of the action that varies, against the inputs that move it most."""
    used, drawn = behaviour.used, behaviour.varying[:_MOST_OUTPUTS]
    constant = [own for index, own in enumerate(used) if index not in behaviour.varying]
    notes = [f"{own.name} is always {plain(own.values[0])}." for own in constant]
    if left_out := [used[index].name for index in behaviour.varying[_MOST_OUTPUTS:]]:
        notes.append(f"Only the first {_MOST_OUTPUTS} parts of the action are drawn, and not {', '.join(left_out)}.")
    strongest = [feature for feature, _ in behaviour.importance[:_FEATURES_DRAWN]]
    levels = [own for own in (behaviour.levels(own) for own in strongest if own.is_one_axis) if len(own.shown) > 1]
    for feature in strongest:
        if all(feature is not own.feature for own in levels):
            notes.append(f"{feature.name} matters, but has no single axis of values to draw it along.")

    along = []
    for own in levels:
        supposed = [behaviour.supposing((own.feature, row)) for row in own.rows]
        along += [_along(own, [outputs[index] for outputs in supposed], used[index]) for index in drawn]
    together = []
    if len(levels) > 1:
        x, y = levels[:2]
        cells = [[behaviour.supposing((x.feature, i), (y.feature, j)) for i in x.rows] for j in y.rows]
        together = [_together(x, y, [[own[index] for own in row] for row in cells], used[index]) for index in drawn]
    importance = [_importance(behaviour)] if behaviour.importance else []
    return Charts([_use(used[index]) for index in drawn], importance, together, along, notes)


def episode_charts(names: Names, actions: Mapping[str, np.ndarray]) -> list[Chart]:
    """Draw the actions of the policy and of one rival through an episode. They are as agents see them."""
    (ours, theirs), found = actions, []
    for pair in list(zip(*map(names.outputs, actions.values()), strict=True))[:_MOST_OUTPUTS]:
        finding = f"{pair[0].name} at each step: {ours} has {_typical(pair[0])}, and {theirs} {_typical(pair[1])}."
        found.append(charts.side_by_side(finding, {ours: pair[0].values, theirs: pair[1].values}, pair[0].name))
    return found


def _counted(output: Output) -> list[tuple[Any, float]]:
    return [(value, count / len(output.values)) for value, count in Counter(output.values.tolist()).most_common()]


def _colours(used: Output) -> Colours:
    return dict(zip((value for value, _ in _counted(used)), COLORS, strict=False)) if used.discrete else {}


def _typical(output: Output) -> str:
    if not output.discrete:
        return f"a mean of {plain(float(output.values.mean()))}"
    value, share = _counted(output)[0]
    return f"{plain(value)} in {share:.0%}"


def _use(output: Output) -> Chart:
    if not output.discrete:
        low, middle, high = map(plain, np.quantile(output.values, [0.05, 0.5, 0.95]))
        finding = f"{output.name} is {middle} in the median, and from {low} to {high} in nine decisions of ten."
        return charts.histogram(finding, output.values, output.name)
    counted = _counted(output)
    finding = f"{output.name} is {_typical(output)} of the decisions."
    finding += f" The {_MOST_BARS} most common of its {len(counted)} values are drawn." * (len(counted) > _MOST_BARS)
    return charts.shares(finding, counted[:_MOST_BARS], f"{output.name}: share of decisions", _colours(output))


def _importance(behaviour: Behaviour) -> Chart:
    named = [(feature.name, share) for feature, share in behaviour.importance]
    finding = f"{named[0][0]} moves it most, with {named[0][1]:.0%} of all changes of action when one input is swapped."
    finding += f" {len(named) - _MOST_BARS} weaker inputs are not drawn." * (len(named) > _MOST_BARS)
    return charts.shares(finding, named[:_MOST_BARS], "share of all changes of action")


def _along(levels: Levels, outputs: list[Output], used: Output) -> Chart:
    colours, feature = _colours(used), levels.feature.name
    lines = {key: [np.mean(own.values == key) for own in outputs] for key in colours}
    lines = lines or {"mean": [float(own.values.mean()) for own in outputs]}
    key, line = max(lines.items(), key=lambda item: np.ptp(item[1]))
    what = f"the share of {used.name} = {plain(key)}" if colours else f"the mean {used.name}"
    low, high = (
        f"{f'{line[at]:.0%}' if colours else plain(line[at])} where {feature} is {plain(levels.shown[at])}"
        for at in (int(np.argmin(line)), int(np.argmax(line)))
    )
    change = f"goes from {low} to {high}" if np.ptp(line) else f"does not change with {feature}"
    finding = f"On average over the other inputs, {what} {change}."
    return charts.along(finding, feature, levels.shown, lines, used.name, colours)


def _together(x: Levels, y: Levels, outputs: list[list[Output]], used: Output) -> Chart:
    colours = _colours(used)
    if colours:
        cells: Any = [[_counted(own)[0] for own in row] for row in outputs]
        heights = [[np.mean(own.values == next(iter(colours))) for own in row] for row in outputs]
    else:
        cells = heights = [[own.values.mean() for own in row] for row in outputs]

    def cell(flat_index: Any) -> str:
        row, column = divmod(int(flat_index), len(x.shown))
        where = f"{x.feature.name} is {plain(x.shown[column])} and {y.feature.name} is {plain(y.shown[row])}"
        return f"Where {where}, {used.name} {'is' if colours else 'has'} {_typical(outputs[row][column])}"

    finding = f"{cell(np.argmax(heights))}. {cell(np.argmin(heights))}."
    finding += " A paler cell is one where the other inputs matter more." * bool(colours)
    axes = [(own.feature.name, own.shown) for own in (x, y)]
    return charts.together(finding, axes, cells, used.name, colours)
