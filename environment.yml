# conda-forge's Detectron2 brings a matching torch; the solver picks CPU or CUDA by the machine's driver.
# pip adds the rest from setup.py.
name: vibertgrid
channels:
  - conda-forge
dependencies:
  - python=3.13  # the latest for which it has a build of Detectron2
  - detectron2
  - pip
