"""Gives a reference that is a class weights that tell, and gives a solution the same ones. See docs/weights.md.

A LayerNorm starts with ones and zeros, so a solution that forgets both would pass. Such constants are *varied*.

1. The problem's process constructs the reference, finds its weights (`trace`), and varies the constant
   ones (`reference`). It lists all weights in a table, without their values (`table`).
2. A kernel's process constructs the solution likewise, and pairs its weights with the table's (`matching`).
3. Varied values follow from the case's seed, so each process computes them. Drawn values are asked for only if the
   solution drew others. They then pass in a file (`solution`).
4. New values are written over the old. If the constructor has computed something from the old ones, it runs a second
   time, and each weight gets its values at the moment that it is made (`construction`).

Steps 2 to 4 run in the candidate's process, so what they report only words a failure. This file and `table` do not
import torch.
"""
