"""The network and its components. Importing a component's module adds it to Detectron2's registries."""
