# detectron2 is on conda-forge, not PyPI. `make setup-detectron2` builds this and adds hoipipe.
# On a machine with a GPU, remove "=*=cpu*" to let conda choose a CUDA build.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=*=cpu*
  - pip
