"""Tables of text: .xyz, .pts, .csv, .txt and their like."""
