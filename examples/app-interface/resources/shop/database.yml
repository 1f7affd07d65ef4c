apiVersion: v1
kind: Secret
metadata:
  name: database
data:
  url: {% b64encode %}postgres://shop:{{ vault('shop/{{ database }}', 'password') | urlescape }}@db/{{ database }}{% endb64encode %}
