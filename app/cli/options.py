"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperArgument, TyperCommand, TyperOption


class NamesTargets(TyperCommand):
    """A command whose help texts may hold `{frameworks}` and `{onnx_targets}`.

    They are filled in only when the help is shown, as the targets are slow to import.
    """

    def format_help(self, *args: Any, **options: Any) -> None:
        from poolserve.schemas.operator.rules import listed
        from poolserve.schemas.targets import FRAMEWORKS, ModelFormat, targets_that_read

        onnx_targets = targets_that_read(ModelFormat.ONNX)
        for param in self.params:
            if isinstance(param, TyperArgument | TyperOption) and param.help:
                param.help = param.help.format(frameworks=", ".join(FRAMEWORKS), onnx_targets=listed(onnx_targets))
        super().format_help(*args, **options)


OperatorName = Annotated[
    str, Argument(metavar="OPERATOR", help="A name from `poolserve operators`, or a call: 'torch.nn.MaxPool2d(3, 2)'.")
]
Params = Annotated[list[str] | None, Argument(metavar="NAME=VALUE", help="Such as kernel_size=3,3 stride=2.")]
Shape = Annotated[
    str | None, Option("--shape", metavar="SHAPE", help="The input's shape, such as 1,3,224,224 or N,3,H,W.")
]
DType = Annotated[str | None, Option("--dtype", metavar="DTYPE", help="By default float32, or float16 for Ascend.")]
Like = Annotated[Path | None, Option("--like", metavar="FILE", help="Take the shape and dtype from a tensor's file.")]
Url = Annotated[str | None, Option("--url", metavar="URL", envvar="POOLSERVE_URL", help="Use this service.")]
Key = Annotated[str | None, Option("--api-key", metavar="KEY", envvar="POOLSERVE_API_KEY", help="The service's key.")]
Strict = Annotated[bool, Option(help="Hold Ascend's limits also where its document states them conditionally.")]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
InputFile = Annotated[Path, Argument(metavar="FILE", help="npy, npz, .pb, .json or raw; - is standard input.")]
RawShape = Annotated[str | None, Option("--shape", metavar="SHAPE", help="The shape of a raw dump.")]
Indices = Annotated[Path | None, Option("--indices", metavar="FILE", help="Unpooling's indices, unless FILE has them.")]
Cast = Annotated[str | None, Option("--cast", metavar="DTYPE", help="Convert the input first.")]
OutputFile = Annotated[Path, Option("-o", "--output", metavar="FILE", help="npy, npz, .pb, .json, raw .bin, or -.")]
DeviceName = Annotated[str, Option("--device", metavar="NAME", help="cpu, cuda:0 or auto.")]
