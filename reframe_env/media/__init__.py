"""From views to pixels: readers, renderers and their caches."""
