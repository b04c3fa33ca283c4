"""Parts of devices that are of use on their own."""
