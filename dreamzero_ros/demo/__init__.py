"""The demo: a small checkpoint that has learnt the simulator's toy task, and its arm's URDF."""

from pathlib import Path

CHECKPOINT = Path(__file__).with_name("checkpoint")
DESCRIPTION = Path(__file__).with_name("arm.urdf")
INSTRUCTION = "touch the red block"
NAMESPACE = "dreamzero_demo"
