"""CPU, CUDA and XPU memory behind the device interface."""
