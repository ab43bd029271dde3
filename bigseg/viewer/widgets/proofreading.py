"""The tab that steps through doubtful objects, corrects them, and teaches the network with them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtWidgets import QButtonGroup, QComboBox, QGridLayout, QRadioButton, QWidget
from superqt import QCollapsible

import bigseg
from bigseg.errors import BigsegError
from bigseg.io.locations import folder_at
from bigseg.io.selection import Selection
from bigseg.methods.registry import AUTOMATIC
from bigseg.pipelines.proofreading import Proofreader, time_of
from bigseg.runtime.callbacks import Callback
from bigseg.viewer.corrections import adapt, free_path, label_at, path_beside
from bigseg.viewer.reader import layers_of
from bigseg.viewer.review import ORDERS, WORST, Stop, stops_against, stops_by_column
from bigseg.viewer.widgets.activity import Activity
from bigseg.viewer.widgets.colouring import TABLE_TIP
from bigseg.viewer.widgets.forms import LayerChoice, OptionsForm, PathField, button, form_layout, heading, side_by_side
from bigseg.viewer.widgets.layers import show_layers
from bigseg.viewer.widgets.tools import TOOLS, Tools
from bigseg.workflows.training.adapting import Adapting

_OBJECTS_ACROSS = 4  # The view is this many times as wide as the object that it goes to.
_FEWEST_VOXELS_ACROSS = 64


class ProofreadTab(QWidget):
    """`use_model` is called with the method and the file of a network that has been adapted."""

    def __init__(self, viewer: Any, use_model: Callable[[str, str], None]) -> None:
        super().__init__()
        self.viewer, self.use_model = viewer, use_model
        self.labels, self.edits_file = LayerChoice(viewer, of_labels=True), PathField(is_output=True)
        self.labels_file = PathField("a file, to lay over the image")
        self.tool_buttons = {name: QRadioButton(name) for name in TOOLS}
        self.order, self.table = QComboBox(), PathField("measure here")
        self.truth = LayerChoice(viewer, of_labels=True, is_optional=True)
        self.image, self.network = LayerChoice(viewer, of_labels=False), QComboBox()
        self.training = OptionsForm(Adapting, ("steps", "start", "invert"))
        self.output = PathField("beside the labels", is_output=True)
        self.editing, self.stepping, self.job = Activity(), Activity(), Activity()
        self.tools: Tools | None = None
        self.stops, self.position = list[Stop](), -1
        self._keys = {
            "N": self.stepping.guarded(self.next),
            "B": self.stepping.guarded(self.back),
            "A": self.stepping.guarded(self.approve),
            "U": self.editing.guarded(lambda: self._tools().undo()),
            "Enter": self.editing.guarded(lambda: self._tools().split()),
        }

        self.order.addItems(ORDERS)
        self.network.addItems(AUTOMATIC)
        self._lay_out()
        self.labels_file.returnPressed.connect(lambda: self.editing.guarded(self.open_labels)())
        self.labels.changed.connect(self._reset)
        for signal in (self.order.currentTextChanged, self.table.textChanged, self.truth.changed):
            signal.connect(self._forget_stops)
        self._reset()

    def open_labels(self) -> None:
        """A file that is dropped on the window counts as an image, unless it says or shows that it holds labels."""
        if self.labels_file.path:
            show_layers(self.viewer, layers_of(self.labels_file.path, Selection(), self.image.required("an image")))
            self.labels_file.clear()

    def start(self) -> None:
        """Opens the edits file, and makes the edits that it already holds."""
        labels, layer = self.labels.required("labels"), self.labels.layer
        if not self.edits_file.path:
            raise BigsegError("Name the edits file, such as edits.txt.")
        path = folder_at(self.edits_file.path).path

        def finish(proofreader: Proofreader) -> None:
            if labels is not self.labels.shown:
                return
            self.stop()
            self.tools = Tools(self.viewer, layer, proofreader, self.editing)
            for key, action in self._keys.items():
                layer.bind_key(key, lambda _, action=action: action(), overwrite=True)
            self.viewer.layers.selection.active = layer
            self._working.setEnabled(True)
            self.editing.say(f"The file holds {len(proofreader.edits):,} edit(s). Each new one is saved at once.")

        self.editing.start("Reading the edits…", lambda _: Proofreader(labels.image, path), finish)

    def next(self) -> None:
        """Goes to the next object that has not been dealt with. The first call puts them in order."""
        proofreader = self._tools().proofreader
        if not self.stops:
            self._find_stops()
            return
        done = {(time_of(edit, proofreader.labels), label) for edit in proofreader.edits for label in edit.labels}
        later = range(self.position + 1, len(self.stops))
        position = next((at for at in later if (self.stops[at].time, self.stops[at].label) not in done), None)
        if position is None:
            raise BigsegError("That was the last object of the list.")
        self._go_to(position)

    def back(self) -> None:
        if self.position < 1:
            raise BigsegError("There is no earlier object.")
        self._go_to(self.position - 1)

    def approve(self) -> None:
        """Approves the object at the mark, and goes on."""
        tools = self._tools()
        self.editing.require_idle()
        if self.position < 0:
            raise BigsegError("Press Next first, or click on objects with the tool approve.")
        stop = self.stops[self.position]
        voxel = tools.labels.voxel_at(stop.shown.position_of(stop.voxel()).tolist())
        if not (label := label_at(tools.proofreader, stop.time, voxel)):
            raise BigsegError("There is no object at the mark.")
        tools.show_edit(tools.proofreader.approve([label], stop.time, at=[voxel]))
        self.next()

    def write(self) -> None:
        """Writes the labels with their edits to a new file."""
        tools = self._tools()
        if not tools.proofreader.edits:
            raise BigsegError("There are no edits yet.")
        labels, out = tools.labels, self.output.path or free_path(self._beside("corrected.zarr"))

        def work(callback: Callback) -> Any:
            bigseg.edit(labels.image, out, edits=tools.proofreader.path, callback=callback)
            return layers_of(out, Selection(), labels)

        def finish(layers: Any) -> None:
            for layer in show_layers(self.viewer, layers):
                layer.visible = False  # Until there are more edits, it looks the same.
            self.viewer.layers.selection.active = self.labels.layer
            self.job.say(f"Wrote {out}.")

        self.job.start("Writing the corrected labels…", work, finish)

    def adapt(self) -> None:
        tools, image, method = self._tools(), self.image.required("an image"), self.network.currentText()
        model, options = free_path(self._beside("model.npz")), self.training.values()

        def work(callback: Callback) -> None:
            adapt(method, model, image, tools.labels, tools.proofreader, **options, callback=callback)

        def finish(_: None) -> None:
            self.use_model(method, model)
            self.job.say(f"Wrote {model}. The tab Segment now uses it.")

        self.job.start("Adapting the network…", work, finish)

    def _tools(self) -> Tools:
        if self.tools is None:
            raise BigsegError("Press Start first.")
        return self.tools

    def _beside(self, ending: str) -> str:
        """Labels that are an array have their files beside the edits file."""
        tools = self._tools()
        return path_beside(tools.labels, ending) or f"{tools.proofreader.path.removesuffix('.txt')}.{ending}"

    def _find_stops(self) -> None:
        labels, order, table = asked = self._tools().labels, self.order.currentText(), self.table.path
        truth = self.truth.required("the truth") if order == WORST else None

        def work(callback: Callback) -> list[Stop]:
            if truth:
                return stops_against(labels, truth, table, callback=callback)
            return stops_by_column(labels, order, table, callback=callback)

        def finish(stops: list[Stop]) -> None:
            if not stops:
                raise BigsegError("There are no objects.")
            if asked == (self.labels.shown, self.order.currentText(), self.table.path):
                self.stops = stops
                self.next()

        self.stepping.start("Finding the objects…", work, finish)

    def _go_to(self, position: int) -> None:
        stop, tools, dims, camera = self.stops[position], self._tools(), self.viewer.dims, self.viewer.scene.camera
        place, lengths = stop.shown.position_of(stop.voxel()), np.abs(stop.shown.placed.steps)
        point = np.array(dims.point)
        point[-3:] = place
        if stop.shown.times is not None:
            point[-4] = stop.time
        width = max(
            _OBJECTS_ACROSS * np.multiply(stop.box.shape, lengths)[1:].max(), _FEWEST_VOXELS_ACROSS * lengths[2]
        )
        camera.center = tuple(point[list(dims.displayed)])
        camera.zoom = min(self.viewer.canvas.size) / width
        dims.point = tuple(point)
        self.position, tools.layer.selected_label = position, stop.label
        tools.forget_clicks()
        tools.mark([(stop.time, *place)])
        self.stepping.say(f"{position + 1:,} of {len(self.stops):,}. {stop.text}.")

    def _forget_stops(self, *_: Any) -> None:
        self.stops, self.position = [], -1
        self._steps.setRowVisible(self.truth, self.order.currentText() == WORST)

    def stop(self) -> None:
        """Shows the labels without their edits again, and gives the clicks and the keys back to napari."""
        if self.tools:
            self.tools.close()
            for key in self._keys:
                self.tools.layer.bind_key(key, None, overwrite=True)
        self.tools = None
        self.tool_buttons["look"].setChecked(True)
        self._working.setEnabled(False)

    def _reset(self) -> None:
        """Other labels were chosen. What bigseg recorded of them suggests how to train."""
        self.stop()
        self._forget_stops()
        labels = self.labels.shown
        self.edits_file.setText(path_beside(labels, "edits.txt") if labels else "")
        record = (labels and labels.image.provenance) or {}
        self.network.setCurrentText(record.get("operation", "").removeprefix("segment "))
        self.training.fill({"invert": record.get("parameters", {}).get("invert")})

    def _choose_tool(self, chosen: QRadioButton, is_checked: bool) -> None:
        if self.tools and is_checked:
            self.tools.choose(chosen.text())

    def _lay_out(self) -> None:
        rows, self._working = form_layout(self), QWidget()
        rows.addRow("image", self.image)
        rows.addRow("add labels", self.labels_file)
        rows.addRow("labels", self.labels)
        rows.addRow("edits file", self.edits_file)
        rows.addRow(button("Start", self.editing.guarded(self.start), "Show the saved edits, and allow new ones."))
        rows.addRow(self.editing)
        rows.addRow(self._working)

        self._steps = steps = form_layout(self._working)
        grid, group = QGridLayout(), QButtonGroup(self)
        for number, (name, choice) in enumerate(self.tool_buttons.items()):
            choice.setToolTip(TOOLS[name])
            group.addButton(choice)
            grid.addWidget(choice, *divmod(number, 3))
        group.buttonToggled.connect(self._choose_tool)
        steps.addRow(grid)
        steps.addRow(self._key_buttons({"Enter": "Split", "U": "Undo"}))

        steps.addRow(heading("Go through the objects"))
        self.table.setToolTip(TABLE_TIP)
        for name, field in (("order", self.order), ("truth", self.truth), ("table", self.table)):
            steps.addRow(name, field)
        steps.addRow(self._key_buttons({"B": "Back", "N": "Next", "A": "Approve"}))
        steps.addRow(self.stepping)

        steps.addRow(heading("Use the corrections"))
        steps.addRow("output", self.output)
        steps.addRow(button("Write corrected labels", self.job.guarded(self.write)))
        steps.addRow("network", self.network)
        training = QCollapsible("How to train")
        training.addWidget(self.training)
        steps.addRow(training)
        tip = "Learn from the objects that were corrected or approved."
        steps.addRow(button("Adapt the network", self.job.guarded(self.adapt), tip))
        steps.addRow(self.job)

    def _key_buttons(self, names: dict[str, str]) -> Any:
        return side_by_side(*(button(f"{name} ({key})", self._keys[key]) for key, name in names.items()))
