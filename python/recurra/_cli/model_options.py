"""Arguments and options that the commands share."""

from pathlib import Path
from typing import Annotated

import typer

from recurra._options import Limits

DEFAULT_LIMITS = Limits()

Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        help="FILE.npz of named arrays, NAME=FILE.npy, NAME=NUMBER, or FILE.npy in the inputs' "
        "order.",
        show_default=False,
    ),
]
Threads = Annotated[int | None, typer.Option(help="The most threads.", show_default="all cores")]
Precision = Annotated[str, typer.Option(help="fp32, bf16 or int8.")]
MaxNesting = Annotated[
    int, typer.Option(help="How deep subgraphs and functions may nest.", rich_help_panel="Limits")
]
MaxTensorBytes = Annotated[
    int, typer.Option(help="The size of any one tensor.", rich_help_panel="Limits")
]
MaxLoopTrips = Annotated[
    int, typer.Option(help="Iterations of Loop and Scan in one call.", rich_help_panel="Limits")
]
MaxMemoryBytes = Annotated[
    int | None,
    typer.Option(
        help="All that the model holds at once.",
        show_default="what the process may use",
        rich_help_panel="Limits",
    ),
]
MaxLoadSeconds = Annotated[
    float | None,
    typer.Option(
        help="The processor time of loading.",
        show_default="2, and 4 for each MB",
        rich_help_panel="Limits",
    ),
]
MaxCallSeconds = Annotated[
    float | None,
    typer.Option(help="The time of one call.", show_default="any", rich_help_panel="Limits"),
]
