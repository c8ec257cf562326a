"""What a model is trained to keep: a class or a number for each head, or else each row's neighbours."""
