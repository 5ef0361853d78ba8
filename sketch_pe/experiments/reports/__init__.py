"""What a finished study leaves behind: tables and plots."""
