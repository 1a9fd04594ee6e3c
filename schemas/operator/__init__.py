"""What every operator is made of: parameters, rules, window geometry and the base model."""
