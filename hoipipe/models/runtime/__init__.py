"""Where and how networks run: devices, the process, precision, OpenVINO and int8."""
