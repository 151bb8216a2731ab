"""A simulated arm, a toy task for it, and a small checkpoint that has learnt that task."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("checkpoint")
DESCRIPTION = Path(__file__).with_name("arm.urdf")
INSTRUCTION = "touch the red block"
NAMESPACE = "dreamzero_demo"
