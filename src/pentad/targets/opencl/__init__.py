"""Any OpenCL 1.2 device: OpenCL C from the thread level, built and launched through pyopencl."""
