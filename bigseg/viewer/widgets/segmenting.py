"""The tab that previews a method, and runs it on the whole volume."""

import shlex
from typing import Any

from qtpy.QtWidgets import QApplication, QCheckBox, QComboBox, QVBoxLayout, QWidget
from superqt import QCollapsible

import bigseg
from bigseg.docstrings import description
from bigseg.errors import BigsegError
from bigseg.io.image import Image
from bigseg.io.locations import folder_at
from bigseg.io.selection import Selection
from bigseg.methods.base import Method
from bigseg.methods.registry import METHODS
from bigseg.options import as_options
from bigseg.runtime.callbacks import Callback
from bigseg.runtime.execution import Execution
from bigseg.viewer.preview import preview, region_in_view
from bigseg.viewer.reader import LABELS_STYLE, layers_of
from bigseg.viewer.samples import needs_samples, samples_of
from bigseg.viewer.shown import Shown
from bigseg.viewer.widgets.activity import Activity
from bigseg.viewer.widgets.forms import LayerChoice, OptionsForm, PathField, button, form_layout, side_by_side
from bigseg.viewer.widgets.layers import remove_layers, show_layers

PREVIEW = "preview"  # the name of its layer
_RUNNING_OPTIONS = ("device", "workers", "threads", "memory", "scheduler", "cluster", "scratch")


class SegmentTab(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.image = LayerChoice(viewer, of_labels=False)
        self.inputs = {name: LayerChoice(viewer, of_labels=True, is_optional=True) for name in ("mask", "seeds")}
        self.method = QComboBox()
        self.method.addItems(METHODS.names())
        self.forms: dict[str, OptionsForm] = {}
        self.output = PathField("such as cells.zarr", is_output=True)
        self.all_channels, self.overwrite = QCheckBox(), QCheckBox()
        self.running = OptionsForm(Execution, _RUNNING_OPTIONS)
        self.previewing, self.job = Activity(), Activity()
        self._chosen: dict[str, dict[str, Any]] = {}  # by method, the rows that a preview has filled in
        self._settled: tuple[Any, Method] | None = None  # what was last asked for, and the method that it led to

        self._lay_out()
        self.method.currentTextChanged.connect(lambda name: self.previewing.guarded(self._show_form)(name))
        for choice in (self.image, self.inputs["mask"]):
            choice.changed.connect(self.forget_choices)
        self._show_form(self.method.currentText())

    @property
    def form(self) -> OptionsForm:
        name = self.method.currentText()
        if name not in self.forms:
            self.forms[name] = OptionsForm(METHODS.find(name))
            self._form_area.addWidget(self.forms[name])
        return self.forms[name]

    def preview(self) -> None:
        shown, form, inputs = self.image.required("an image"), self.form, self._input_images()
        image, typed, region = self._channels(shown), form.values(), region_in_view(self.viewer, shown)
        method, earlier = form.options(), self._settled
        # A run would let some methods choose for each time point on its own. Such choices stay out of the form.
        time = None if method.shares_settings or "t" not in image.axes else shown.frame_of(region.time)
        subject, device = (image, time, inputs), self.running.values().get("device", "auto")
        mask, guide = inputs.get("mask"), self.inputs["mask"].shown

        def work(callback: Callback) -> tuple[Any, ...]:
            if earlier and earlier[0] == (subject, method):
                settled = earlier[1]
            elif needs_samples(shown):
                samples: Any = samples_of(shown, image, region, guide)
                settled = bigseg.settle(samples, method, mask=mask, device=device, callback=callback)
            else:
                settled = bigseg.settle(image, method, mask=mask, time=time, device=device, callback=callback)
            return settled, *preview(shown, image, region, settled, **inputs, device=device, callback=callback)

        def finish(result: tuple[Any, ...]) -> None:
            settled, labels, geometry = result
            if shown is self.image.shown and typed == form.values():
                if time is None:
                    self._fill_in(form, method, settled)
                self._settled = (subject, form.options()), settled
            remove_layers(self.viewer, PREVIEW)
            show_layers(self.viewer, [(labels, geometry | LABELS_STYLE, "labels")], PREVIEW)
            self.previewing.say(f"Previewed the voxels {region.box}. Objects at their edges are cut.")

        self.previewing.start("Choosing the settings for the whole volume…", work, finish)

    def forget_choices(self) -> None:
        """Empties the rows that a preview filled in, unless the user has changed them since."""
        for name, chosen in self._chosen.items():
            typed = self.forms[name].values()
            self.forms[name].fill({option: None for option, text in chosen.items() if typed.get(option) == text})
        self._chosen, self._settled = {}, None

    def run(self) -> None:
        shown, method, out = self.image.required("an image"), self.form.options(), self._output()
        image = self._channels(shown)
        options = self._input_images() | self.running.values() | {"overwrite": self.overwrite.isChecked()}

        def work(callback: Callback) -> tuple[int, Any]:
            labels: Any = bigseg.segment(image, method, out, **options, callback=callback)
            return sum(labels.attrs["bigseg"]["objects"]), layers_of(out, Selection(), shown)

        def finish(result: tuple[int, Any]) -> None:
            remove_layers(self.viewer, PREVIEW, path=out)
            show_layers(self.viewer, result[1])
            self.job.say(f"Wrote {result[0]:,} objects to {out}.")

        self.job.start(f"Segmenting {shown.image.name}…", work, finish)

    def command(self) -> str:
        """The command that does what `run` does."""
        shown, typed, running = self.image.required("an image"), self.form.values(), self.running.values()
        for form in (self.form, self.running):
            form.options()  # It raises an error where the command would.
        inputs = {name: _path_of(each) for name, each in self._inputs().items()}
        options = typed | inputs | shown.options | running | {"overwrite": self.overwrite.isChecked()}
        if self._channels(shown) is not shown.image:
            del options["channel"]
        words = ["bigseg", "segment", self.method.currentText(), _path_of(shown), self._output()]
        return f"{shlex.join(words)} {as_options(options)}".strip()

    def copy_command(self) -> None:
        command = self.command()
        QApplication.clipboard().setText(command)
        self.job.say(f"Copied: {command}")

    def use_model(self, method: str, model: str) -> None:
        self.forget_choices()
        self.method.setCurrentText(method)
        self.form.fill({"model": model})

    def _fill_in(self, form: OptionsForm, asked: Method, settled: Method) -> None:
        """Writes what was chosen into the form, so that later previews, the run and the command need not choose."""
        unset = (name for name in form.fields if getattr(asked, name) is None)
        found = {name: value for name in unset if (value := getattr(settled, name, None)) is not None}
        form.fill(found)
        typed = form.values()
        self._chosen.setdefault(asked.name, {}).update({name: typed[name] for name in found})

    def _channels(self, shown: Shown) -> Image:
        takes_all = self.all_channels.isChecked() and not self.all_channels.isHidden()
        return shown.all_channels if takes_all and shown.all_channels else shown.image

    def _inputs(self) -> dict[str, Shown]:
        return {name: each.shown for name, each in self.inputs.items() if each.shown and not each.isHidden()}

    def _input_images(self) -> dict[str, Any]:
        return {name: shown.image for name, shown in self._inputs().items()}

    def _output(self) -> str:
        if not self.output.path:
            raise BigsegError("Name the output, such as cells.zarr.")
        return folder_at(self.output.path).path

    def _show_form(self, name: str) -> None:
        kind: Any = self.form.kind
        for other, form in self.forms.items():
            form.setVisible(other == name)
        self.method.setToolTip(description(kind.__doc__ or ""))
        self._rows.setRowVisible(self.inputs["seeds"], "seeds" in kind.inputs)
        self._rows.setRowVisible(self.all_channels, "channels" in kind.inputs)

    def _lay_out(self) -> None:
        self._rows, self._form_area = form_layout(self), QVBoxLayout()
        rows, running = self._rows, QCollapsible("How to run")
        running.addWidget(self.running)
        for name, choice in {"image": self.image, **self.inputs, "method": self.method}.items():
            rows.addRow(name, choice)
        rows.addRow("all channels", self.all_channels)
        rows.addRow(self._form_area)
        rows.addRow(
            side_by_side(
                button("Preview", self.previewing.guarded(self.preview), "Segment the region in view."),
                button("Choose anew", self.forget_choices, "Empty the rows that a preview has filled in."),
            )
        )
        rows.addRow(self.previewing)
        rows.addRow("output", self.output)
        rows.addRow("overwrite", self.overwrite)
        rows.addRow(running)
        rows.addRow(
            side_by_side(
                button("Run", self.job.guarded(self.run), "Segment the whole volume, in the background."),
                button("Copy command", self.job.guarded(self.copy_command), "The same job, for a cluster."),
            )
        )
        rows.addRow(self.job)


def _path_of(shown: Shown) -> str:
    if shown.path is None:
        raise BigsegError("A command needs files, and this layer is an array. Save it with bigseg.convert.")
    return shown.path
