"""A live grid as its owner sees it: its state folder, its commands and its history."""
