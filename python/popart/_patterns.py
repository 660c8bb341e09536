"""PopART's graph rewrites. None changes a result, and the engine picks its own."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import Self

from popart._errors import UnknownName, popart_exception, suggestion

PatternsLevel = enum.Enum("PatternsLevel", "NoPatterns Minimal Default All")

_NAMES = """
AcosOpPattern AcoshOpPattern AdamDecompose AdaptiveDecompose AsinhOpPattern Atan2Arg0GradOp
Atan2Arg1GradOp AtanhOpPattern ContiguateIpuCopyIndices ConvDataGrad ConvFlipWeightsDoubleFlip
ConvFlipWeightsGradOp ConvTranspose CosGradOp CoshOp DecomposeBinaryConstScalar
DepthToSpaceOpPattern DivArg0GradOp DivArg1GradOp ExpGradOp ExpandCast Expm1GradOp FmodArg0GradOp
GemmDecomposition InPlace InitAccumulate LSTMOp LambSerialisedWeight Log1pGradOp LogGradOp
LoopScanOut MatMulLhsGradOp MatMulOp MatMulRhsGradOp MulArgGradOp NegativeOneScale
NlllWithSoftMaxGradDirect NllLWithSoftMaxGradDirect OpToIdentity OpToReshape PackedDataBlock PadSum
PostNRepl PowArg0GradOp PowArg1GradOp PreUniRepl RandomNormalLikeOpPattern
RandomUniformLikeOpPattern ReciprocalGradOp RemoveUnnecessaryLossGradCast SGD0Decompose
SGD1Decompose SGD2Decompose ScanToLoop SequenceExpander SinGradOp Slice2SplitPattern
SoftmaxGradDirect SpaceToDepthOpPattern SparseAccumulate SplitGather SplitGradOpToConcat SplitOp
SqrtGradOp SubtractArg1GradOp SumToAdd TanToSinOverCos TiedGather TiedGatherAccumulate
UpdateInplacePrioritiesForIpu UpsampleToResize ViewSimplifyPattern ZerosLikeOpPattern
AbsGradOp AllReduceToIdentity ContiguateIpuCopyIndicesPattern NlllWithSoftmaxGradDirect
Slice2SliceSubsample SoftMaxGradDirect TransposeToIdentityOrReshapePattern
"""
_PATTERNS = frozenset(_NAMES.split())


def _known(name: str) -> str:
    if name not in _PATTERNS:
        hint = suggestion(str(name), _PATTERNS, "Leave it out: no pattern changes a result.")
        raise UnknownName(f"Unknown pattern {name!r}. {hint}")
    return name


class Patterns:
    """A level or a list of pattern names. Each pattern is also an attribute, such as `InPlace`."""

    _enabled: set[str]

    def __init__(
        self,
        patterns: PatternsLevel | Iterable[str] = PatternsLevel.Default,
        *,
        level: PatternsLevel | None = None,
    ) -> None:
        patterns = level or patterns
        if isinstance(patterns, PatternsLevel):
            patterns = _PATTERNS if patterns.value >= PatternsLevel.Default.value else ()
        if isinstance(patterns, str):
            raise popart_exception(f"Give the patterns as a list: [{patterns!r}].")
        object.__setattr__(self, "_enabled", {_known(name) for name in patterns})

    def enablePattern(self, name: str, enabled: bool) -> Self:
        if enabled:
            self._enabled.add(_known(name))
        else:
            self._enabled.discard(_known(name))
        return self

    def isPatternEnabled(self, name: str) -> bool:
        return _known(name) in self._enabled

    def enableInPlace(self, enabled: bool) -> Self:
        return self.enablePattern("InPlace", enabled)

    def enableRuntimeAsserts(self, enabled: bool) -> Self:
        return self

    def __repr__(self) -> str:
        return " ".join(sorted(self._enabled))

    def __getattr__(self, name: str) -> bool:
        return self.isPatternEnabled(name)

    def __setattr__(self, name: str, enabled: bool) -> None:
        self.enablePattern(name, enabled)
