"""From bytes to Kubernetes objects, as trees that remember where each part was written."""
