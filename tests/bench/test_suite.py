"""The suite of `./dev bench`."""

import subprocess
import sys

from support.pages import ROOT


def test_own_cells_agree_with_their_peers_and_are_reported(tmp_path):
    options = ["own_cells", "--match", "T 300", "--seconds", "0.001", "--out", tmp_path]
    command = [sys.executable, "-m", "bench", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    tables = (tmp_path / "results.md").read_text().split("## ")[1:]
    assert len(tables) == 2
    assert all(" JAX |" in table and "| Mamba 96→96x16" in table for table in tables)


def test_stacks_agree_with_jax_in_inference_and_training(tmp_path):
    options = ["cells", "train", "--match", "BiGRU 1", "--seconds", "0.001", "--out", tmp_path]
    command = [sys.executable, "-m", "bench", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    tables = (tmp_path / "results.md").read_text().split("## ")[1:]
    assert len(tables) == 2
    assert all(" JAX |" in table for table in tables)


def test_a_family_of_ops_is_swept_both_ways(tmp_path):
    options = ["ops", "--match", "MaxPool 1x64x300x5", "--seconds", "0.001", "--out", tmp_path]
    command = [sys.executable, "-m", "bench", *options]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    forward, backward = (tmp_path / "results.md").read_text().split("## ")[1:3]
    assert "ONNX Runtime |" in forward
    assert "PyTorch |" in backward
    assert forward.count("| MaxPool") == backward.count("| MaxPool") == 4
