apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  log_level: {{ (resource.namespace.environment.parameters | json_to_dict).LOG_LEVEL }}
  regions: '{{ regions | tojson }}'
  features: |
    {%- for name, is_on in features.items() %}
    {{ name }}={{ is_on }}
    {%- endfor %}
