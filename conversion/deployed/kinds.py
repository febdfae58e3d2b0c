"""TensorFlow's operators, by what they do."""

import re

PLACEHOLDERS = {"Placeholder", "PlaceholderV2", "PlaceholderWithDefault"}
VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
SWITCHES = {"Switch", "RefSwitch"}
MERGES = {"Merge", "RefMerge"}
ENTERS = {"Enter", "RefEnter"}
EXITS = {"Exit", "RefExit"}
INPUT_PIPELINE = re.compile("IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
WRITES_VARIABLE = re.compile("Assign.*|(Resource)?(Sparse)?Apply.*|(Resource)?Scatter(Nd)?(Add|Sub|Mul|Div|Update)")
FILLS_TABLE = re.compile("InitializeTable.*|LookupTable(Import|Insert)(V2)?")

COPIES = {"Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "EnsureShape"}
RESHAPES = {"Reshape", "Squeeze", "ExpandDims"}
REARRANGES = {*COPIES, *RESHAPES, "Transpose", "Cast"}
READS_ONLY_SHAPE = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"}
PADS = {"Pad", "PadV2", "MirrorPad"}
GATHERS = {"Gather", "GatherV2", "ResourceGather"}
CONCATENATIONS = {"Concat", "ConcatV2"}
SUMS = {"Add", "AddV2", "AddN"}
ARITHMETIC = {*SUMS, "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "Maximum", "Minimum", "SquaredDifference", "Pow"}
ACTIVATIONS = {"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign", "Sigmoid", "Tanh"}
ELEMENTWISE = {
    *COPIES,
    *ARITHMETIC,
    *ACTIVATIONS,
    *("Cast", "BiasAdd", "Neg", "Abs", "Square", "Sqrt", "Rsqrt", "Reciprocal", "Exp", "Log", "Log1p", "Erf"),
    *("Round", "Rint", "Floor", "Ceil", "Sign", "ClipByValue", "Select", "SelectV2"),
    *("Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual"),
    *("QuantizeV2", "Dequantize", "Requantize", "QuantizedRelu", "QuantizedRelu6"),
    *("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars"),
}
REDUCTIONS = {"Mean", "Sum", "Max", "Min", "Prod", "Any", "All"}

CONVOLUTIONS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "QuantizedConv2D", "Dilation2D"}
TRANSPOSED_CONVOLUTIONS = {"Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput"}
FUSED_CONVOLUTIONS = {"FusedPadConv2D", "FusedResizeAndPadConv2D"}  # as optimize_for_inference leaves them
MATRIX_PRODUCTS = {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum", "QuantizedMatMul"}
BATCH_NORMS = {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "BatchNormWithGlobalNormalization"}
RECURRENT_CELLS = {"BlockLSTM", "BlockLSTMV2", "LSTMBlockCell", "GRUBlockCell", "CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"}
ALL_CONVOLUTIONS = CONVOLUTIONS | TRANSPOSED_CONVOLUTIONS | FUSED_CONVOLUTIONS
LAYERS = ALL_CONVOLUTIONS | MATRIX_PRODUCTS | RECURRENT_CELLS
POOLS = {"MaxPool", "MaxPoolV2", "AvgPool", "MaxPool3D", "AvgPool3D", "QuantizedMaxPool", "QuantizedAvgPool"}
RESIZES = {"ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"}
IMAGE_DECODERS = {"DecodeJpeg", "DecodeAndCropJpeg", "DecodePng", "DecodeBmp", "DecodeGif", "DecodeImage"}
