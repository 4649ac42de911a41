"""The functions that `keyhaul` exports. The command line calls them too."""
