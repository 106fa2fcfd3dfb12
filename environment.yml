# From the top of a clone: conda env create --file environment.yml
# Conda supplies Python. The dependencies are listed once, in pyproject.toml.
name: queue-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - pip:
      - --editable .
