"""Oarlock runs PaddlePaddle models from their own files, compiled to native code."""
