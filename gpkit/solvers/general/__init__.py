"""Any sum of terms S (x) K: several traits or lines, further genetic terms, known errors."""
