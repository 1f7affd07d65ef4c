storage_gb = 500
