"""Builds models with control flow, from ONNX's text format."""

import onnx.parser

from support.models import IR_VERSION


def parse_model(graph, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}]>{graph}'
    )
