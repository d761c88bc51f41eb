"""Writers for the packages that other runtimes read. The nodes never import them."""
