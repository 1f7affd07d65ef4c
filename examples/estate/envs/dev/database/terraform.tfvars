storage_gb = 20
