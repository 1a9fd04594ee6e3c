"""Moving a layer or a model to another framework, and finding out why two implementations differ."""
