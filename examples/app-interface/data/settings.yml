$schema: /app-interface/app-interface-settings-1.yml
repoUrl: https://git.example.test/platform/app-interface
rhcsProvider:
  issuerUrl: https://ca.example.test/submit
  caCertUrl: https://ca.example.test/ca.pem
  vaultBasePath: certificates
