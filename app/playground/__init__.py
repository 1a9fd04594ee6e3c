"""The page at `/`. Its scripts only draw: what is typed is read, checked and turned into commands here."""
