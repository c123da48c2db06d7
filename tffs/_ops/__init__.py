"""Operations on files and trees, written once for all doors."""
