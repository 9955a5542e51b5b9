"""The template context of a comparison's page."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import soundfile
from matplotlib.figure import Figure

from array_asr.core.types import Array
from array_asr.evaluation.comparison import Comparison
from array_asr.evaluation.examples import RecordingExample, select_examples
from array_asr.evaluation.tables import Row
from array_asr.frontend.scan import scan
from array_asr.frontend.spectra import WORKING_SAMPLE_RATE
from array_asr.report import comparison_plots as plots
from array_asr.report.comparison_tables import build_ranking_table, build_tables, describe_pooling
from array_asr.report.heat_map import plot_conditions
from array_asr.report.page import encode_data_uri
from array_asr.report.recording_plot import plot_example
from array_asr.report.style import RenderedFigure
from array_asr.report.table import ReportTable

# Larger plots are slow and illegible. The table of conditions has the same rates.
_MAX_HEAT_MAP_CELL_COUNT, _MAX_SWEEP_PANEL_COUNT = 1200, 18
_COMBINER_DESCRIPTIONS = {
    "single": "The first microphone alone, even if it is faulty.",
    "best-channel": "The usable microphone with the highest signal-to-noise ratio.",
    "vote": "Each usable microphone is recognised separately, and the most frequent word is selected.",
    "fusion": "The usable microphones' scores are averaged, with more weight on the less noisy ones.",
    "delay-and-sum": "The microphones are aligned in time and added.",
    "mvdr": "A beamformer that estimates the noise before and after the word, and suppresses it.",
    "wpe-mvdr": "Dereverberation, followed by mvdr.",
    "auto": "The default: mvdr, with the word's endpoints detected again on an initial beam.",
}


@dataclass(frozen=True, eq=False)
class ComparisonPage:
    """The values that comparison.html and comparison_parts.html read. Rates are in percent."""

    comparison: Comparison
    include_audio: bool = False

    @property
    def title(self) -> str:
        """The page's heading."""
        if len(self.comparison.systems) == 1:
            return f"Word errors of {self.best_system_name}"
        models = {(row["recognizer"], row["decoder"], row["settings"]) for row in self.system_rows}
        return "Which way of combining channels?" if len(models) == 1 else "Which system?"

    @property
    def best_system_name(self) -> str:
        """The name of the system with the fewest errors."""
        return self.comparison.systems[self.comparison.best_system_index].name

    @property
    def warnings(self) -> list[str]:
        """The comparison's warnings, and one about any failures."""
        failure_count = len(self.comparison.failures)
        message = f"Some of the input could not be used; the end of this page lists it ({failure_count})."
        return [*self.comparison.warnings, *([message] if failure_count else [])]

    @property
    def test_set_description(self) -> str:
        """The numbers of scored takes and speakers, and the kind of split."""
        speaker_count = len(self.comparison.indices_by_speaker)
        qualifier = f" by {speaker_count} speakers" if speaker_count > 1 else ""
        return (
            f"Every row scores the same {self.comparison.scored_mask.sum()} takes{qualifier}. "
            f"Split by {self.comparison.experiment.split.description}."
        )

    @property
    def pooling_description(self) -> str:
        """The clause of a caption that discloses the pooling of conditions."""
        return describe_pooling(self.comparison)

    @cached_property
    def tables(self) -> dict[str, ReportTable]:
        """The non-empty tables, by file stem."""
        return build_tables(self.comparison)

    @cached_property
    def detailed_ranking(self) -> ReportTable:
        """The ranking with all of its columns."""
        return build_ranking_table(self.comparison, is_detailed=True)

    @property
    def top_row_indices(self) -> list[int]:
        """The indices of the ranking rows that are not significantly worse than the first."""
        entries = self.comparison.overall_ranking.entries
        return [index for index, entry in enumerate(entries) if not entry.is_significantly_worse]

    @cached_property
    def figures(self) -> dict[str, RenderedFigure]:
        """The page's plots, by file stem."""
        comparison, figures = self.comparison, dict[str, Figure]()
        if len(comparison.overall_ranking.entries) > 1:
            figures["ranking"] = plots.plot_ranking(comparison)
        cell_count = len(comparison.predictions) * len(comparison.systems)
        if "conditions" in self.tables and cell_count <= _MAX_HEAT_MAP_CELL_COUNT:
            figures["conditions"] = plot_conditions(comparison)
        for name in comparison.experiment.sweep_names:
            if len(plots.group_sweep_conditions(comparison, name)) <= _MAX_SWEEP_PANEL_COUNT:
                figures[f"sweep-{name}"] = plots.plot_sweep(comparison, name)
        if "speakers" in self.tables:
            figures["speakers"] = plots.plot_speakers(comparison)
        if comparison.count_confusions(comparison.best_system_index):
            figures["confusions"] = plots.plot_confusions(comparison)
        for number, (_, figure) in enumerate(self.scene_sections, 1):
            if figure:
                figures[f"room-{number}"] = figure
        figures |= {f"example-{n}": section["plot"] for n, section in enumerate(self.example_sections, 1)}
        return {name: RenderedFigure.from_figure(figure) for name, figure in figures.items()}

    @cached_property
    def scene_sections(self) -> list[tuple[str, Figure | None]]:
        """Each scene's description and, if it has a simulated room, its floor plan."""
        conditions, sections = self.comparison.experiment.conditions, []
        scenes = {("Simulated", c.scene.name): c.scene for c in reversed(conditions) if c.scene}
        scenes = {
            ("Training", c.train_scene.name): c.train_scene for c in reversed(conditions) if c.train_scene
        } | scenes
        for (role, _), scene in scenes.items():
            sweep_values = conditions[0].sweep_values
            swept_names = {"microphones" if name == "array" else name for name in sweep_values}
            swept_names -= {"snr", "rt60"} if role == "Training" else set()
            labels = {
                "rt60": scene.rt60 is not None and f"RT60 {scene.rt60:g} s",
                "snr": np.isfinite(scene.snr) and f"SNR {scene.snr:g} dB",
                "microphones": scene.array
                and f"{len(scene.microphone_positions)} microphones ({scene.array.name})",
            }
            constants = [str(text) for name, text in labels.items() if text and name not in swept_names]
            description = ", ".join([f"{role} scene “{scene.name}”", *constants]) + f". {scene.note}"
            if scene.room and role != "Training" and swept_names & {"distance", "microphones"}:
                description += " The plan shows the first value of each sweep."
            sections.append((description, scene.room and plots.plot_room(scene)))
        return sections[::-1]

    @cached_property
    def example_sections(self) -> list[Row]:
        """The heading, plot, caption and audio of each example recording."""
        return list(map(self._build_example_section, select_examples(self.comparison)))

    @property
    def system_rows(self) -> list[Row]:
        """Each system's components and settings."""
        return [
            {key: text or None for key, text in system.column_values.items()} | {"name": system.name}
            for system in self.comparison.systems
        ]

    @property
    def combiner_rows(self) -> list[Row]:
        """A description of each shipped combiner in the comparison, so that the page is self-contained."""
        names = {system.column_values["combiner"] for system in self.comparison.systems}
        return [
            {"name": name, "text": text} for name, text in _COMBINER_DESCRIPTIONS.items() if name in names
        ]

    def _build_example_section(self, example: RecordingExample) -> Row:
        """Return the template values of one example recording."""
        take, condition, scan_result = example.take, example.condition, example.scan_result
        channel = (scan_result.health.usable_channels or [0])[0]
        signals = {
            f"Microphone {scan_result.recording.microphones[channel]}": scan_result.samples[channel],
            "Output of enhance (MVDR)": scan(example.enhanced_recording).samples[0],
        }
        predictions = (
            f"{name}: {word or plots.NO_SPEECH_LABEL}" for name, word in example.system_words.items()
        )
        labels = [f"“{take.word}”", take.speaker, condition.name]
        if condition.impairment and condition.impairment.label not in condition.name:
            labels.append(condition.impairment.label)
        return {
            "heading": ", ".join(filter(None, labels)),
            "plot": plot_example(example),
            "caption": f"{take.path.name}. {'; '.join(predictions)}.",
            "audio": self.include_audio
            and {name: _encode_audio(samples) for name, samples in signals.items()},
        }


def _encode_audio(samples: Array) -> str:
    """Return peak-normalized mono samples at the working sample rate as a WAV data URI."""
    buffer, normalized = io.BytesIO(), 0.7 * samples / (np.abs(samples).max() or 1)
    soundfile.write(buffer, normalized, WORKING_SAMPLE_RATE, "PCM_16", format="WAV")
    return encode_data_uri(buffer.getvalue(), "audio/wav")
