"""From a class to a CustomResourceDefinition, and from JSON back to the class. No I/O."""
