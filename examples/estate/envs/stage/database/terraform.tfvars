storage_gb = 50
