"""The names that only an IPU can serve. Each raises an error that says what to do."""

from popart._refused import NO_EXECUTABLE, refusing
from poptorch._errors import Error

load = importPoptorchMetadataFromFile = refusing("An executable", NO_EXECUTABLE, Error)
fps = nearest = refusing("An op on point clouds", "Write it with torch.cdist and argmin.", Error)
getIpuTensorId = accessAttributes = refusing("PopTorch's own tracer", "Leave the call out.", Error)
ipuHardwareVersion = refusing("ipuHardwareVersion", "Ask ipuHardwareIsAvailable first.", Error)
