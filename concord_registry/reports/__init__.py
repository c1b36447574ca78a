"""Reports as self-contained HTML, and their plots as matplotlib figures, SVG and PNG."""

from concord_registry.reports.report import Facts, Headline, Plot, Report, Section

__all__ = ["Facts", "Headline", "Plot", "Report", "Section"]
