"""Pretrained networks on a CPU, through OpenVINO. Everything here imports torch."""
