"""Why an address gets traffic or an item is published, or why not. It only reads."""
