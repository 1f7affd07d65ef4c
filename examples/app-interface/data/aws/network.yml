$schema: /aws/account-1.yml
name: network
automationToken: {path: aws/network, field: all}
